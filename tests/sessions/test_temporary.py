"""Sessions that a session makes for a task: what they get, how many there may be, and who may handle them."""

import pytest

import obk
from rigs.world import FATHER

DEV, YAML = "dev/daily", "bots/dev/bot.yaml"
SKIP = "dangerously-skip"


def by(session):
    return {"env": {"OBK_SESSION": session if "/" in session else f"dev/{session}"}}


def making(name, *flags):
    return "temp", "make", "--name", name, "--prompt", f"The task of {name}.", *flags


def make(world, name, *flags, maker="daily"):
    return world.obk(*making(name, *flags), **by(maker))


def refusal(world, name, *flags, maker="daily", **how):
    return world.refusal(*making(name, *flags), **by(maker), **how)


def add_role(world, name, *flags):
    world.obk("role", "add", "--bot", "dev", "--name", name, *flags)


def names(world):
    return [session["name"] for session in obk.yaml_load(world.read(YAML))["sessions"]]


def chosen(made):
    return {key: (each["value"], each["from"]) for key, each in made["chosen"].items() if each["value"]}


def with_maker(make_world, host):
    world = make_world(host)
    world.seed()
    world.add(DEV)
    world.up()
    return world


def test_a_session_makes_one_for_a_task_and_retires_it(make_world):
    world = with_maker(make_world, "tmux")
    before = world.read(YAML)
    world.say(DEV, "go @@run obk temp make --name aide --prompt 'Count the ducks.'@@")
    world.model.wait_for("When its work is done: obk temp retire --name aide")
    assert "Count the ducks." in world.heard("dev/aide", f"Your work dir is {world.bots}/bots/dev/work/aide;").text
    assert world.entry("dev/aide")["temporary"]["maker"] == "daily"
    row, notes = world.session("dev/aide"), world.write("bots/dev/work/aide/notes.md", "Seven.")
    world.say(DEV, "done @@run obk temp retire --name aide@@")
    assert world.read(YAML) == before and notes.exists() and not obk.Processes().get(row["pid"])
    [retired] = obk.yaml_load(world.read("bots/dev/sessions.yaml"))["retired"]
    assert (retired["name"], retired["session"]) == ("aide", row["conversation"])
    events = [(each["who"], each["action"]) for each in world.obk("log")["events"] if each["session"] == "aide"]
    assert {(DEV, "started"), (DEV, "retired")} <= set(events)


def test_nothing_is_made_in_a_paused_bot(fleet):
    fleet.add(DEV)
    fleet.obk("pause", "--bot", "dev")
    assert "dev is paused" in refusal(fleet, "aide")
    assert names(fleet) == ["daily"]


def test_each_setting_comes_from_the_flag_or_else_the_role_or_else_the_maker(fleet):
    fleet.add(DEV, "claude", "--model", "opus", "--effort", "high", "--extra-arg=--verbose", "--prompt", "Lead.")
    fleet.approval(DEV, "ask")
    fleet.obk("permission", "allow", "--bot", "dev", "--harness", "codex")
    add_role(fleet, "scout", "--prompt", "Look about.", "--option", "quick", "--model", "haiku", "--effort", "low")
    add_role(fleet, "scout", "--option", "second", "--harness", "codex", "--model", "other", "--for", "a second view")
    made = make(fleet, "north", "--role", "scout", "--effort", "medium")
    assert (made["session"], made["option"]) == ("scout-north", "quick")
    assert chosen(made) == {
        "harness": ("claude", "maker"),
        "model": ("haiku", "role"),
        "effort": ("medium", "flag"),
        "extra_args": (["--verbose"], "maker"),
        "approval": ("ask", "maker"),
    }
    argv = fleet.launches()[-1]["argv"]
    assert argv[:2] == ["--permission-mode", "manual"] and "--model haiku --effort medium --verbose" in " ".join(argv)
    assert argv[-1].startswith("Look about.\n\nThe task of north.\n\nYour work dir")
    # Only the approval means anything to another harness.
    made = make(fleet, "scout-south", "--role", "scout:second")
    assert made["session"] == "scout-south" and "approvals_reviewer=user" in fleet.launches("codex")[-1]["argv"]
    assert chosen(made) == {"harness": ("codex", "role"), "model": ("other", "role"), "approval": ("ask", "maker")}
    assert chosen(make(fleet, "east", "--role", "scout:second", "--harness", "claude"))["model"] == ("opus", "maker")
    listed = fleet.run("temp", "roles", **by("daily")).stdout
    assert "scout: 3 open" in listed and "scout:second  for a second view, harness codex" in listed


def test_a_request_that_cannot_be_met_makes_nothing(fleet):
    fleet.add(DEV)
    add_role(fleet, "scout")
    before = fleet.read(YAML)
    for name, flags, why in [
        ("daily", [], "already has a session daily"),
        ("../up", [], "cannot be named"),
        ("scout-a", [], "give --role scout"),
        ("a", ["--role", "cook"], "no role 'cook' (it has: scout)"),
        ("a", ["--role", "scout:slow"], "no option 'slow'"),
        ("a", ["--effort", "heroic"], "no effort 'heroic'"),
        ("a", ["--approval", "always"], "no approval 'always'"),
        ("a", ["--extra-arg=--chrome"], "`--chrome`"),
        ("a", ["--harness", "codex"], "would need the harness codex"),
    ]:
        assert why in refusal(fleet, name, *flags)
    assert "needs its task" in fleet.refusal("temp", "make", "--name", "a", "--role", "scout", status=2, **by("daily"))
    assert "give --bot" in fleet.refusal(*making("a"), status=2)
    without = {"OBK_SESSION": DEV, "PATH": str(fleet.without("claude"))}
    assert "not on PATH" in fleet.refusal(*making("a"), env=without)
    assert fleet.read(YAML) == before and not (fleet.bots / "bots/dev/sessions.yaml").exists()


def test_the_same_request_again_starts_no_second_session_and_another_is_refused(fleet):
    fleet.add(DEV)
    fleet.add("dev/other")
    assert [make(fleet, "aide")["tabs"][0]["outcome"] for _ in range(2)] == ["started", "running"]
    assert "already has a session aide" in refusal(fleet, "aide", "--effort", "low")
    assert "already has a session aide" in refusal(fleet, "aide", maker="other")
    assert len(fleet.launches()) == 1


def test_approval_is_no_wider_than_the_makers_unless_the_owner_allows_that(fleet):
    fleet.add(DEV)
    fleet.approval(DEV, "ask")
    temps = ("permission", "approval", "--bot", "dev", "--temps", "--approval")
    assert "its maker may give ask" in refusal(fleet, "a", "--approval", "auto")
    fleet.obk(*temps, "auto")
    assert "its maker may give auto" in refusal(fleet, "a", "--approval", SKIP)
    fleet.obk(*temps, SKIP)
    assert "would need the harness pi" in refusal(fleet, "a", "--harness", "pi")
    make(fleet, "wide", "--approval", SKIP)
    # That is a limit, and no default.
    make(fleet, "plain")
    wide, plain = (launch["argv"] for launch in fleet.launches())
    assert (wide[0], plain[1]) == ("--dangerously-skip-permissions", "manual")
    fleet.obk(*temps, "ask")
    fleet.replace(YAML, "temp_approval: ask", f"temp_approval: {SKIP}")
    assert "its maker may give ask" in refusal(fleet, "a", "--approval", SKIP)
    # Nor can one that was made narrow be widened afterwards.
    fleet.obk("down")
    fleet.write(YAML, fleet.read(YAML).replace("approval: ask", "approval: auto"))
    assert "nobody has granted it approval auto" in fleet.refusal("up", "--bot", "dev", "--session", "plain")


def test_what_the_maker_was_granted_passes_on_and_what_another_session_was_does_not(fleet):
    fleet.add(DEV, "codex")
    fleet.add("dev/other", "codex")
    fleet.obk("permission", "allow", "--bot", "dev", "--session", "daily", "--network", "--extra-arg=--search")
    make(fleet, "aide")
    make(fleet, "plain", maker="other")
    wide = {"sandbox_workspace_write.network_access=true", "--search"}
    assert [wide & set(launch["argv"]) for launch in fleet.launches("codex")] == [wide, set()]
    fleet.replace(YAML, "- name: other\n", "- name: other\n    network: true\n")
    assert "would need the network" in refusal(fleet, "a", maker="other")
    fleet.obk("temp", "retire", "--name", "aide", **by("daily"))
    assert "aide" not in {grant["session"] for grant in fleet.obk("permission", "list")["granted"]}


def test_a_pi_session_makes_one_on_pi(fleet):
    fleet.add(DEV)
    fleet.add("dev/free", "pi")
    assert make(fleet, "aide", maker="free")["tabs"][0]["outcome"] == "started"
    assert "its maker may give auto" in refusal(fleet, "a", "--harness", "pi")
    assert len(fleet.launches("pi")) == 1


def test_a_temporary_session_may_have_one_of_its_own_which_may_have_none(fleet):
    fleet.add(DEV)
    make(fleet, "child")
    make(fleet, "sibling")
    make(fleet, "grandchild", maker="child")
    # The book's word on who made whom changes nothing.
    fleet.replace("bots/dev/sessions.yaml", "temporary:", "formerly:")
    assert "obk temp retire --name grandchild" in refusal(fleet, "second", maker="child")
    assert "may make none" in refusal(fleet, "deeper", maker="grandchild")
    fleet.obk("temp", "retire", "--name", "grandchild", **by("child"))
    make(fleet, "second", maker="child")
    retired = fleet.obk("temp", "retire", "--name", "child", **by("daily"))
    assert (retired["retiredWith"], [tab["name"] for tab in retired["closed"]]) == (["second"], ["second", "child"])
    assert names(fleet) == ["daily", "sibling"]
    assert fleet.obk("retire", "--bot", "dev", "--session", "daily")["retiredWith"] == ["sibling"]


def test_only_its_maker_may_answer_see_or_retire_a_temporary_session(fleet):
    fleet.add(DEV, "codex")
    fleet.add("dev/other", "codex")
    fleet.add("ops/daily", "codex")
    for menu in ("trust", "review"):
        fleet.misbehave("codex", menu)
    assert "obk temp answer --name aide" in fleet.run(*making("aide"), **by("daily")).stdout
    screen, answers = ("session", "screen", "--bot", "dev", "--session", "aide"), fleet.home / ".codex/answers.log"
    for verb in ("answer", "trust-hooks", "retire"):
        assert "dev/other did not make dev/aide" in fleet.refusal("temp", verb, "--name", "aide", **by("other"))
        assert "dev/aide did not make dev/daily" in fleet.refusal("temp", verb, "--name", "daily", **by("aide"))
    assert "no temporary session 'aide'" in fleet.refusal("temp", "retire", "--name", "aide", **by("ops/daily"))
    assert "@owner did not make" in fleet.refusal("temp", "retire", "--bot", "dev", "--name", "aide")
    for stranger in ("other", "ops/daily"):
        assert "did not make dev/aide" in fleet.refusal(*screen, **by(stranger))
    for entitled in ("daily", FATHER):
        assert "Trust this folder?" in fleet.run(*screen, **by(entitled)).stdout
    assert "whether to trust the folder" in fleet.refusal("temp", "trust-hooks", "--name", "aide", **by("daily"))
    assert not answers.exists()
    assert fleet.obk("temp", "answer", "--name", "aide", **by("daily"))["sent"] == [
        "1. Trust and continue",
        "2. Trust all",
    ]
    fleet.heard("dev/aide", "The task of aide.")


def test_a_maker_trusts_only_obks_hooks_and_approves_no_tool(fleet):
    fleet.add(DEV, "codex")
    fleet.misbehave("codex", "review")
    fleet.obk("temp", "make", "--name", "aide", "--prompt", "Tidy up. @@ask@@", **by("daily"))
    trust, answer = (("temp", verb, "--name", "aide") for verb in ("trust-hooks", "answer"))
    hooks = "bots/dev/.codex/hooks.json"
    ours = fleet.read(hooks)
    fleet.replace(hooks, "|| true", "|| false")
    assert "not all of them are obk's" in fleet.refusal(*trust, **by("daily"))
    fleet.write(hooks, ours)
    # Its status depends on whether the next question is up by then.
    fleet.start(*trust, **by("daily")).communicate()
    fleet.until(lambda: fleet.session("dev/aide")["waiting_for"] == "whether to run a tool", "dev/aide")
    assert "whether to run a tool" in fleet.refusal(*answer, **by("daily"))
    assert (fleet.home / ".codex/answers.log").read_text() == "review: Trust all and continue\n"


def test_ten_at_once_under_a_cap_of_three_make_three(fleet):
    fleet.add(DEV)
    fleet.add("dev/other")
    add_role(fleet, "scout", "--cap", "3")
    # The cap is the role's, whoever makes them.
    makers = {f"scout-{number}": ("daily", "other")[number % 2] for number in range(10)}
    calls = {name: fleet.start(*making(name, "--role", "scout"), **by(maker)) for name, maker in makers.items()}
    errors = {name: call.communicate(timeout=120)[1] for name, call in calls.items()}
    made = sorted(name for name, call in calls.items() if call.returncode == 0)
    assert len(made) == 3 and all("at its cap of 3" in errors[name] for name in calls.keys() - made), errors
    assert sorted(names(fleet)[2:]) == made == sorted(path.name for path in fleet.bots.glob("bots/dev/work/*"))
    assert sorted(launch["env"]["OBK_SESSION"] for launch in fleet.launches()) == [f"dev/{name}" for name in made]
    assert [fleet.entry(f"dev/{name}")["temporary"]["maker"] for name in made] == [makers[name] for name in made]
    fleet.obk("temp", "retire", "--name", made[0], **by(makers[made[0]]))
    make(fleet, "next", "--role", "scout")
    fleet.obk("bot", "change", "--bot", "dev", "--role-cap", "scout=4")
    make(fleet, "last", "--role", "scout")
    [role] = fleet.obk("temp", "roles", "--bot", "dev")["roles"]
    assert (role["open"], role["cap"]) == (4, 4)


def splits(world):
    return [call for call in world.host.fake.calls() if call[:2] == ["terminal", "split"]]


def test_beside_opens_a_pane_to_the_makers_right_and_retiring_closes_only_that(make_world, host):
    world = with_maker(make_world, host)
    before = world.session(DEV)
    make(world, "aide", "--beside")
    world.heard("dev/aide", "The task of aide.")
    row = world.session("dev/aide")
    if host == "tmux":
        panes = world.host.tmux("list-panes", "-t", before["pane"], "-F", "#{pane_id} #{pane_top} #{pane_at_right}")
        assert panes.splitlines() == [f"{before['pane']} 0 0", f"{row['pane']} 0 1"]
    else:
        assert row["tab"] == before["tab"] and "--direction=vertical" in splits(world)[0]
    assert world.session(DEV) == before and row["pane"] != before["pane"]
    world.obk("temp", "retire", "--name", "aide", **by("daily"))
    assert world.sessions()[DEV] == before and not obk.Processes().get(row["pid"])


def test_beside_a_tmux_pane_too_narrow_to_split_it_gets_a_window(make_world):
    world = with_maker(make_world, "tmux")
    world.host.tmux("resize-window", "-t", world.session(DEV)["pane"], "-x", "2")
    make(world, "aide", "--beside")
    assert world.host.titles() == ["dev aide", "dev daily"]


def test_a_split_that_timed_out_but_opened_is_found_by_counting_panes(make_world):
    world = with_maker(make_world, "orca")
    for name, quirk in (("a", {"split_timeout": "made"}), ("b", {"timeout_after": "terminal split"})):
        world.host.fake.set(**quirk)
        assert make(world, name, "--beside")["tabs"][0]["outcome"] == "started"
    rows = [row for row in world.sessions().values() if row["bot"] == "dev"]
    assert sorted(world.host.panes(rows[0])) == sorted(row["pane"] for row in rows)
    assert len(splits(world)) == 2 and len(world.launches()) == 3


@pytest.mark.slow
def test_a_split_that_shows_no_pane_is_not_repeated_and_up_starts_the_session_once(make_world):
    world = with_maker(make_world, "orca")
    # Nothing is coming, so it need not watch for long. To obk, a pane that is lost looks like one that is late.
    brief = [word.replace("import obk;", "import obk; obk.WATCH_SECONDS = 0;") for word in world.program]
    for name, quirk in (("a", {"split_timeout": "late"}), ("b", {"timeout_before": "terminal split"})):
        world.host.fake.set(**quirk)
        assert "no tab opened" in refusal(world, name, "--beside", program=brief)
    assert [tab["outcome"] for tab in world.up().values()] == ["running", "started", "started"]
    [split, _], [leaf] = splits(world), world.host.fake._read("splits")
    # Orca opens the late pane after all, but the start script that it names is gone.
    late = world.host.orca(*(word for word in split if word != "--json"), f"--retry-split={leaf}")["split"]
    row = {"tab": late["tabId"], "pane": late["handle"]}
    world.until(lambda: "Nosuchfile" in "".join(world.host.screen(row).split()))
    assert sorted(launch["env"]["OBK_SESSION"] for launch in world.launches()) == ["dev/a", "dev/b", DEV]
