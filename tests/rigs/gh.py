"""A fake `gh` for one repository, whose origin is a bare one on disk. `gh.py FOLDER ARGS...` keeps its state in FOLDER.

It takes only the flags and fields below, and tests/missions/test_delivery.py holds those to the real one's.
A file in FOLDER changes how it answers: `signed-out`, `merge-queue`, or `failed-check` with that check's log.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

URL = "https://github.example/acme/shop"
# A name that ends in = takes a value.
FLAGS = {
    "repo view": "json=",
    "pr list": "repo= head= state= json=",
    "pr create": "repo= draft head= base= title= body-file=",
    "pr ready": "",
    "pr checks": "required",
    "pr merge": "merge squash rebase match-head-commit=",
    "run view": "repo= job= log-failed",
}
FIELDS = {
    "repo view": "url mergeCommitAllowed squashMergeAllowed rebaseMergeAllowed",
    "pr list": "url state isDraft headRefOid isCrossRepository headRepositoryOwner mergeStateStatus reviewDecision"
    " mergeCommit",
}
TAKE_URL = ("pr ready", "pr checks", "pr merge")


def parse(argv):
    command = " ".join(argv[:2])
    parser = argparse.ArgumentParser(f"gh {command}", allow_abbrev=False)
    parser.set_defaults(command=command)
    if command in TAKE_URL:
        parser.add_argument("url")
    for flag in FLAGS[command].split():
        parser.add_argument(f"--{flag.rstrip('=')}", action="store" if flag.endswith("=") else "store_true")
    return parser.parse_args(argv[2:])


def chosen(record, args):
    fields = args.json.split(",")
    if unknown := set(fields) - set(FIELDS[args.command].split()):
        sys.exit(f"Unknown JSON field: {unknown}")
    return {field: record[field] for field in fields}


def origin(*words):
    bare = subprocess.check_output(["git", "remote", "get-url", "origin"], text=True).strip()
    argv = ["git", "-c", "user.name=GitHub", "-c", "user.email=github@example.com", "--git-dir", bare, *words]
    return subprocess.check_output(argv, text=True).strip()


def merge(pull, args, folder):
    is_blocked = pull["isDraft"] or (folder / "failed-check").exists()
    if is_blocked or pull["state"] != "OPEN" or args.match_head_commit != pull["headRefOid"]:
        sys.exit("Pull request is not mergeable")
    if not (folder / "merge-queue").exists():
        base, head = pull["base"], pull["headRefOid"]
        parents = ["-p", base, "-p", head] if args.merge else ["-p", base]
        merged = origin("commit-tree", *parents, "-m", "Merge", origin("merge-tree", base, head))
        origin("update-ref", f"refs/heads/{base}", merged)
        pull |= {"state": "MERGED", "mergeCommit": {"oid": merged}}


def read(pulls, args, folder):
    """Return what a command that changes nothing prints."""
    log = folder / "failed-check"
    if args.command == "repo view":
        return json.dumps(chosen(dict.fromkeys(FIELDS["repo view"].split(), True) | {"url": URL}, args))
    if args.command == "run view":
        return "\n".join(f"test\tRun\t2026-01-01T00:00:00.0000000Z {line}" for line in log.read_text().splitlines())
    if args.command == "pr checks":
        if not log.exists():
            sys.exit("no checks reported on the branch")
        print(f"test\tfail\t0\t{URL}/actions/runs/1/job/2\t")
        sys.exit(1)
    usual = {"headRepositoryOwner": {"login": "acme"}, "reviewDecision": "", "mergeCommit": None}
    usual["mergeStateStatus"] = "BLOCKED" if log.exists() else "CLEAN"
    listed = (pull for pull in pulls if pull["head"] == args.head and args.state in ("all", pull["state"].lower()))
    return json.dumps([chosen(usual | pull, args) for pull in listed])


def main(folder, args):
    path = folder / "pulls.json"
    pulls = json.loads(path.read_text()) if path.exists() else []
    if (folder / "signed-out").exists():
        print("To get started with GitHub CLI, please run:  gh auth login", file=sys.stderr)
        sys.exit(4)
    if vars(args).get("repo") not in (None, URL):
        sys.exit(f"Could not resolve to a Repository with the name '{args.repo}'.")
    own = [pull for pull in pulls if pull["state"] == "OPEN" and not pull["isCrossRepository"]]
    for pull in own:
        pull["headRefOid"] = origin("rev-parse", pull["head"])
    if args.command == "pr create":
        if any(pull["head"] == args.head for pull in own):
            sys.exit("a pull request for this branch already exists")
        pull = {"url": f"{URL}/pull/{len(pulls) + 1}", "state": "OPEN", "isDraft": args.draft}
        pull |= {"head": args.head, "headRefOid": origin("rev-parse", args.head), "base": args.base}
        pulls.append(pull | {"title": args.title, "body": sys.stdin.read(), "isCrossRepository": False})
        print(pull["url"])
    elif args.command in ("pr ready", "pr merge"):
        [pull] = (pull for pull in pulls if pull["url"] == args.url)
        if args.command == "pr merge":
            merge(pull, args, folder)
        pull["isDraft"] = False
    else:
        print(read(pulls, args, folder))
        return
    (part := folder / "pulls.part").write_text(json.dumps(pulls))
    part.replace(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), parse(sys.argv[2:]))
