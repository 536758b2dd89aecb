"""A fake `gh` for one repository, whose origin is a bare one on disk. `gh.py FOLDER ARGS...` keeps its state in FOLDER.

It takes only the flags and fields below, and tests/missions/test_delivery.py holds those to the real one's.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

# A name that ends in = takes a value.
FLAGS = {
    "list": "head= state= json=",
    "create": "draft head= base= title= body-file=",
    "ready": "",
    "merge": "merge match-head-commit=",
}
FIELDS = ("url", "state", "isDraft", "headRefOid", "isCrossRepository")
TAKE_URL = ("ready", "merge")


def parse(argv):
    parser = argparse.ArgumentParser("gh")
    parser.add_argument("pr", choices=["pr"])
    verbs = parser.add_subparsers(dest="verb", required=True)
    for verb, flags in FLAGS.items():
        own = verbs.add_parser(verb, allow_abbrev=False)
        if verb in TAKE_URL:
            own.add_argument("url")
        for flag in flags.split():
            own.add_argument(f"--{flag.rstrip('=')}", action="store" if flag.endswith("=") else "store_true")
    return parser.parse_args(argv)


def origin(*words):
    bare = subprocess.check_output(["git", "remote", "get-url", "origin"], text=True).strip()
    argv = ["git", "-c", "user.name=GitHub", "-c", "user.email=github@example.com", "--git-dir", bare, *words]
    return subprocess.check_output(argv, text=True).strip()


def merge(pull, args, folder):
    if pull["isDraft"] or pull["state"] != "OPEN" or args.match_head_commit != pull["headRefOid"]:
        sys.exit("Pull request is not mergeable")
    if not (folder / "merge-queue").exists():
        base, head = pull["base"], pull["headRefOid"]
        merged = origin("commit-tree", "-p", base, "-p", head, "-m", "Merge", origin("merge-tree", base, head))
        origin("update-ref", f"refs/heads/{base}", merged)
        pull["state"] = "MERGED"


def main(folder, args):
    path = folder / "pulls.json"
    pulls = json.loads(path.read_text()) if path.exists() else []
    if (folder / "signed-out").exists():
        sys.exit("To get started with GitHub CLI, please run:  gh auth login")
    own = [pull for pull in pulls if pull["state"] == "OPEN" and not pull["isCrossRepository"]]
    for pull in own:
        pull["headRefOid"] = origin("rev-parse", pull["head"])
    if args.verb == "list":
        listed = (pull for pull in pulls if pull["head"] == args.head and args.state in ("all", pull["state"].lower()))
        print(json.dumps([{key: pull[key] for key in FIELDS if key in args.json.split(",")} for pull in listed]))
        return
    if args.verb == "create":
        if any(pull["head"] == args.head for pull in own):
            sys.exit("a pull request for this branch already exists")
        pull = {"url": f"https://github.example/shop/pull/{len(pulls) + 1}", "state": "OPEN", "isDraft": args.draft}
        pull |= {"head": args.head, "headRefOid": origin("rev-parse", args.head), "base": args.base}
        pulls.append(pull | {"title": args.title, "body": sys.stdin.read(), "isCrossRepository": False})
        print(pull["url"])
    else:
        [pull] = (pull for pull in pulls if pull["url"] == args.url)
        if args.verb == "merge":
            merge(pull, args, folder)
        pull["isDraft"] = False
    (part := folder / "pulls.part").write_text(json.dumps(pulls))
    part.replace(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), parse(sys.argv[2:]))
