"""Where missions work and in what order: repositories, instructions that name them, and plans."""

import pytest

import obk
from rigs.inside import context_of
from rigs.shop import STALL, Shop, write
from rigs.world import FATHER

DIAMOND = """\
bot: dev
repo: shop
objective: New prices
tasks:
  - name: sum
    text: Add it all up. @@stall@@
    after: [tea, jam]
  - name: tea
    text: Price the tea. @@stall@@
    after: list
  - name: jam
    text: |
      Price the jam.
      @@stall@@
    after: [list]
  - name: list
    text: Make a list. @@stall@@
"""
KNOWN = [
    obk.Repo("shop", "/shop", "", "", "branch"),
    obk.Repo("shop-web", "/shop", "web", "make", "branch"),
    obk.Repo("docs", "/shop", "docs", "", "branch"),
    obk.Repo("bank", "/bank", "", "", "branch"),
    obk.Repo("loans", "/bank", "loans", "make", "branch"),
    obk.Repo("cards", "/bank", "cards", "make", "branch"),
    obk.Repo("mill", "/mill", "", "make", "branch"),
    obk.Repo("wheel", "/mill", "wheel", "make", "branch"),
    obk.Repo("oven", "/bakery", "oven", "make", "branch"),
    obk.Repo("till", "/bakery", "till", "make", "branch"),
]


@pytest.fixture
def shop(make_world):
    return Shop(make_world())


def start_plan(shop, text, *flags, **how):
    return shop.act("start", "--plan", shop.world.write("bots/bot-father/plan.yaml", text), *flags, **how)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Speed up the Mill's start.", "mill"),
        ("Fix the shop web footer", "shop-web"),
        ("A banner for shop", "shop-web"),
        ("Update the docs", "docs"),
        ("millの価格を上げて", "mill"),
        ("shop_web and docs", "shop"),
        ("loans and cards", "bank"),
        ("the mill and its wheel", "mill"),
        ("The bank is slow", ["bank"]),
        ("oven and till", ["oven"]),
        ("Link loans, cards and the wheel", ["bank", "mill"]),
        ("The workshop and the mill-pond", ["shop", "bank", "mill", "oven"]),
    ],
)
def test_an_instruction_is_resolved_by_its_names_and_in_doubt_has_one_candidate_for_each_repository(text, expected):
    try:
        found = obk.resolve_repo(KNOWN, text)[0].name
    except obk.ObkError as error:
        found = [each["repo"] for each in error.facts["candidates"]]
    assert found == expected


def test_repo_add_suggests_a_verify_command_warns_of_it_and_keeps_a_workdir_inside(shop):
    world = shop.world
    write(shop.path, {"web/package.json": '{"scripts": {"test": "jest"}}'})
    said = world.run("repo", "add", "web", "--path", shop.path / "web").stdout
    assert (
        "obk repo add web --setup 'npm install' --verify 'npm test' --check" in said and "outside any sandbox" in said
    )
    [repo] = world.obk("repo", "add", "web", "--verify", "true", "--autonomy", "PR")["repos"]
    assert [repo[key] for key in ("path", "workdir", "verify", "autonomy")] == [str(shop.path), "web", "true", "pr"]
    (shop.path / "out").symlink_to(world.home)
    world.git("clone", shop.path, world.bots / "bots/dev/work/clone")
    before = world.obk("repo", "list")
    for flags, words in [
        (["--workdir", ".."], "not among the files"),
        (["--workdir", "out"], "not among the files"),
        (["--workdir", ".git"], "not among the files"),
        (["--workdir", "nowhere"], "no folder"),
        (["--path", world.home], "no folder of a git checkout"),
        (["--path", world.bots / "bots/dev/work/clone"], "in a bot's folder"),
    ]:
        assert words in world.obk("repo", "add", "web", *flags, status=1)["error"]["message"]
    assert world.obk("repo", "list") == before
    number = shop.start("--repo", "web", "--mode", "branch")
    assert "open missions (1)" in world.refusal("repo", "remove", "web")
    assert "is not committed" in str(world.obk("repo", "list")["found"])
    shop.act("cancel", number)
    world.obk("repo", "remove", "web")
    assert [each["name"] for each in world.obk("repo", "list")["repos"]] == ["shop"]


def test_a_start_that_could_not_run_is_refused_and_leaves_nothing(shop):
    world, settings = shop.world, shop.world.read("bots/dev/bot.yaml")
    world.obk("repo", "add", "twin", "--path", shop.path)
    asked = shop.act("start", "--bot", "dev", "--text", "Tidy up.", status=1)
    assert (asked["error"]["code"], asked["candidates"]) == ("needs-decision", [{"repo": "shop", "parts": ["twin"]}])
    for flag, words, status in [
        ("--base=--all", "has no commit", 1),
        ("--after=7", "no mission 7", 1),
        ("--harness=codex", "obk permission allow --bot dev --harness codex", 1),
        ("--role=cook", "has no role", 1),
        ("--mode=ship", "branch, pr or merge", 2),
        ("--timeout=0m", "give a span", 2),
        ("--rounds=0", "1 or more", 2),
    ]:
        assert words in shop.refusal("start", "--bot", "dev", "--text", "shop", flag, status=status)
    for old, new, words in [
        ("Make a list. @@stall@@", "Make a list.\n    after: sum", "wait in a circle"),
        ("after: list", "after: lits", "'lits', which is no task here"),
        ("after: list", "afer: list", "nothing reads `afer`"),
        ("Add it all up.", "Mend issue #12.", "from the # on"),
        ("name: jam", "id: jam", "each with a `name`"),
        ("name: jam", "name: tea", "a `name` of its own"),
        ("text: Make a list. @@stall@@", "text:", "give it a `text`"),
        ("after: [tea, jam]", "after: [tea, jam]\n    repo: mill", "task sum: there is no repository"),
    ]:
        assert words in start_plan(shop, DIAMOND.replace(old, new), status=1)["error"]["message"]
    assert "outside your bot's folder" in shop.refusal("start", "--plan", shop.path / "plan.yaml", by=FATHER)
    assert (shop.act("list")["missions"], world.read("bots/dev/bot.yaml")) == ([], settings)
    assert shop.git("branch", "--format=%(refname:short)") == "main"


@pytest.mark.parametrize("conflict", [False, True], ids=["clean", "conflict"])
@pytest.mark.slow("clean")
def test_a_diamond_finishes_in_order_and_a_conflict_between_its_arms_is_a_hold(shop, conflict):
    started = start_plan(shop, DIAMOND)["missions"]
    expected = [("list", "working"), ("tea", "queued"), ("jam", "queued"), ("sum", "queued")]
    assert [(each["task"], each["state"]) for each in started] == expected
    assert [each["id"] for each in start_plan(shop, "\ufeff" + DIAMOND.replace("\n", "\r\n"))["missions"]] == [*"1234"]
    shop.finish(1, {"list.txt": "list\n"})
    for number, name in ((2, "tea"), (3, "jam")):
        shop.reaches(number, "working")
        assert (shop.folder(number) / "list.txt").exists()
        write(shop.folder(number), {f"{name}.txt": name} | ({"prices.txt": f"{name}\n"} if conflict else {}))
    shop.finish(3, {})
    shop.reaches(3, "done")
    assert (shop.mission(4)["state"], shop.mission(4)["worker"]) == ("queued", None)
    shop.finish(2, {})
    if conflict:
        assert shop.reaches(4, "held", "conflict")["hold"]["why"].endswith("conflicts in prices.txt")
        assert "New prices: 3 done, 1 held" in shop.world.run("mission", "list").stdout
        shop.act("resume", 4)
        write(shop.folder(4), {"sum.txt": "sum"})
        assert "still has conflict markers" in shop.refusal("submit", 4)
    shop.finish(4, {"sum.txt": "sum", "prices.txt": "both\n"})
    branch = shop.reaches(4, "done")["branch"]
    assert shop.files(branch) == {f"{name}.txt": name for name, _ in expected} | {"prices.txt": "both"}
    assert shop.git("rev-list", *(shop.mission(number)["branch"] for number in "123"), "--not", branch) == ""
    assert shop.act("list", "--limit=1")["objectives"] == [{"name": "New prices", "states": {"done": 4}}]


@pytest.mark.slow
def test_a_cancelled_predecessor_is_a_hold_and_a_successor_never_merges_work_that_was_kept_to_a_branch(make_world):
    shop = Shop(make_world(), "--autonomy", "merge")
    kept = shop.start("--mode", "branch")
    dropped = [shop.start("--after", kept, text=text) for text in ("Close it.", "Sell it.")]
    last = shop.start("--after", *dropped, text="Add it all up.")
    for number in dropped:
        shop.act("cancel", number)
        assert shop.reaches(last, "held", "predecessor")["hold"]["why"].startswith(f"mission {number},")
        shop.act("resume", last)
    assert shop.mission(last)["waits"] == f"it waits for mission {kept}"
    shop.finish(kept, {"prices.txt": "2\n"})
    shop.finish(last, {"sum.txt": "2\n"})
    mission = shop.reaches(last, "held", "approval")
    assert "1 commit that origin/main lacks" in mission["hold"]["why"]
    assert shop.files(mission["branch"]) == {"prices.txt": "2", "sum.txt": "2"}


@pytest.mark.parametrize(
    "text",
    [
        "|\n      Paint the shop",
        "'Paint the shop'  # in green",
        "|  # in green\n      Paint the shop",
        "Paint the shop",
    ],
)
def test_a_comment_that_cuts_no_text_short_is_accepted(tmp_path, text):
    plan = tmp_path / "plan.yaml"
    plan.write_text(f"repo: shop  # ours\ntasks:\n  - name: paint  # shop #1\n    text: {text}\n")
    with context_of(tmp_path) as ctx:
        [task] = obk.read_plan(ctx, str(plan), {}, [])
    assert (task.text, task.keys) == ("Paint the shop", {"repo": "shop"})


def test_the_repository_may_be_the_only_one_or_the_one_that_the_caller_is_in(shop):
    assert shop.mission(shop.start(text="Tidy up."))["repo"] == "shop"
    shop.commit({"web/pages/index.txt": ""})
    shop.world.obk("repo", "add", "web", "--path", shop.path / "web", "--verify", "true")
    for text, folder, repo in [("Tidy.", "web/pages", "web"), ("Tidy.", "", "shop"), ("Tidy web.", "", "web")]:
        words = ("mission", "start", "--bot", "dev", "--text", text + STALL, "--bots", shop.world.bots)
        assert shop.world.obk(*words, cwd=shop.path / folder)["missions"][0]["repo"] == repo
