"""A GitHub on loopback for the real `gh`, with bare repositories on disk behind it.

gh speaks plain HTTP to the host github.localhost, and this server is its proxy. git reaches the repositories through a
script in place of ssh. The server answers just the fields that a GraphQL query selects, and refuses one that it lacks.
Its rules are those that GitHub documents for pull requests and protected branches; its messages imitate GitHub's.
"""

import io
import json
import os
import re
import shlex
import subprocess
import threading
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

HOST = "github.localhost"
USER = "me"
TOKEN = "dummy"
TIME = "2026-01-01T00:00:00Z"
STEP = "Run the tests"
PASSING = ("success", "skipped", "neutral")
LAST_PAGE = {"hasNextPage": False, "endCursor": None}
REFUSED_METHODS = {"MERGE": "Merge commits", "SQUASH": "Squash merges", "REBASE": "Rebase merges"}


class Refusal(Exception):
    pass


@dataclass
class Pull:
    number: int
    repo: str
    base: str
    head_repo: str
    head: str
    title: str
    body: str
    draft: bool
    commit: str = ""
    state: str = "OPEN"
    review: str = "REVIEW_REQUIRED"  # or APPROVED or CHANGES_REQUESTED; it counts where reviews are required
    queued: bool = False
    method: str | None = None  # by which it was merged
    merge_commit: str | None = None

    @property
    def url(self):
        return f"http://{HOST}/{self.repo}/pull/{self.number}"


@dataclass
class Job:
    """A job of Actions, and the check that it reports. The jobs of one commit are one run."""

    id: int
    run: int
    commit: str
    name: str
    conclusion: str | None  # None while it runs
    log: str

    @property
    def status(self):
        return "completed" if self.conclusion else "in_progress"


class GitHub:
    """The settings hold for each repository and each of its branches."""

    def __init__(self, folder):
        self.folder = folder
        self.methods = {"MERGE", "SQUASH", "REBASE"}
        self.required_checks = set()
        self.requires_review = False
        self.requires_up_to_date = False
        self.has_merge_queue = False
        self.workflow = []  # the jobs that start on each commit of a pull request
        self.lags = False  # while it does, a pull request does not show what was pushed
        self.parents = {}  # of each repository; None where it is no fork
        self.pulls = []
        self.jobs = []
        self.refused = []
        self.lock = threading.RLock()
        # A test that runs obk in its own process replaces os.environ meanwhile.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def __enter__(self):
        self.folder.mkdir()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.github = self
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    # What a test sets up

    def install(self, path, gh):
        """Write a `gh` that has its own HOME, is signed in, and can reach only this server."""
        config = self.folder / ".config/gh"
        config.mkdir(parents=True)
        (config / "config.yml").write_text('version: "1"\n')
        self.sign_in(TOKEN)
        proxy = f"http://127.0.0.1:{self.server.server_port}"
        variables = [f"HOME={self.folder}", f"HTTP_PROXY={proxy}", f"HTTPS_PROXY={proxy}"]
        line = shlex.join([*variables, "GH_NO_UPDATE_NOTIFIER=1", "DO_NOT_TRACK=1", str(gh)])
        path.write_text(f'#!/bin/sh\nexec env -i PATH="$PATH" GH_PROMPT_DISABLED="$GH_PROMPT_DISABLED" {line} "$@"\n')
        path.chmod(0o755)

    def sign_in(self, token):
        """None signs out."""
        hosts = {HOST: {"user": USER, "oauth_token": token}} if token else {}
        (self.folder / ".config/gh/hosts.yml").write_text(json.dumps(hosts))

    def connect(self, checkout):
        """Have a checkout's git reach these repositories by their URLs."""
        script = self.folder / "ssh"
        script.write_text(f'#!/bin/sh\ncd {shlex.quote(str(self.folder))} && eval "git ${{2#git-}}"\n')
        script.chmod(0o755)
        self.run_git("-C", checkout, "config", "core.sshCommand", shlex.quote(str(script)))
        self.run_git("-C", checkout, "config", "ssh.variant", "simple")

    def create(self, repo, source, parent=None):
        """Return the URL of a new repository, named as OWNER/NAME, that is a copy of the one at the path `source`."""
        self.run_git("clone", "--bare", source, self.path(repo))
        self.parents[repo] = parent
        return f"git@{HOST}:{repo}.git"

    def fork(self, parent):
        return self.create(f"{USER}/{parent.partition('/')[2]}", self.path(parent), parent)

    def report(self, commit, name, conclusion, log=""):
        """Start or end a job on a commit."""
        with self.lock:
            siblings = [job for job in self.jobs if job.commit == commit]
            job = next((job for job in siblings if job.name == name), None)
            if job:
                job.conclusion = conclusion
                job.log = log
            else:
                run = siblings[0].run if siblings else 100 + len(self.jobs)
                self.jobs.append(Job(500 + len(self.jobs), run, commit, name, conclusion, log))

    def run_queue(self):
        with self.lock:
            for pull in self.pulls:
                if pull.queued and self.merge_state(pull) in ("CLEAN", "UNSTABLE"):
                    self.merge(pull, "MERGE")

    # Repositories

    def path(self, repo):
        return self.folder / f"{repo}.git"

    def run_git(self, *words, check=True):
        """Return the output, or None for a failure that is allowed."""
        argv = ["git", "-c", "user.name=GitHub", "-c", "user.email=github@example.com"]
        ran = subprocess.run([*argv, *words], capture_output=True, text=True, cwd=self.folder, env=self.env)
        assert not (check and ran.returncode), ran.stderr
        return None if ran.returncode else ran.stdout.strip()

    def git(self, repo, *words, check=True):
        return self.run_git("--git-dir", self.path(repo), *words, check=check)

    def tip(self, repo, branch):
        return self.git(repo, "rev-parse", "--verify", f"refs/heads/{branch}", check=False)

    def is_ancestor(self, repo, older, newer):
        return self.git(repo, "merge-base", "--is-ancestor", older, newer, check=False) is not None

    # Pull requests

    def head_of(self, pull):
        """An open one follows its branch."""
        with self.lock:
            tip = self.tip(pull.head_repo, pull.head)
            if pull.state == "OPEN" and tip not in (None, pull.commit) and not self.lags:
                self.git(pull.repo, "fetch", self.path(pull.head_repo), f"+{tip}:refs/pull/{pull.number}/head")
                pull.commit = tip
                pull.queued = False
                for name in self.workflow:
                    self.report(tip, name, None)
            return pull.commit

    def merged_tree(self, pull):
        return self.git(pull.repo, "merge-tree", "--write-tree", pull.base, self.head_of(pull), check=False)

    def merge_state(self, pull):
        if pull.state != "OPEN":
            return "UNKNOWN"
        if not self.merged_tree(pull):
            return "DIRTY"
        if self.requires_up_to_date and not self.is_ancestor(pull.repo, pull.base, pull.commit):
            return "BEHIND"
        passed = {job.name: job.conclusion in PASSING for job in self.jobs if job.commit == pull.commit}
        if not all(map(passed.get, self.required_checks)) or self.requires_review and pull.review != "APPROVED":
            return "BLOCKED"
        return "CLEAN" if all(passed.values()) else "UNSTABLE"

    def merge(self, pull, method):
        """A rebase makes one commit, as a squash does."""
        parents = ["-p", pull.base, "-p", pull.commit] if method == "MERGE" else ["-p", pull.base]
        title = f"{pull.title} (#{pull.number})"
        commit = self.git(pull.repo, "commit-tree", *parents, "-m", title, self.merged_tree(pull))
        self.git(pull.repo, "update-ref", f"refs/heads/{pull.base}", commit)
        pull.state = "MERGED"
        pull.method = method
        pull.merge_commit = commit
        pull.queued = False

    # GraphQL. An object is a dict, and a field that takes arguments or costs time is a function.

    def root(self):
        return {
            "viewer": {"login": USER},
            "repository": lambda owner, name: self.repository(f"{owner}/{name}"),
            "node": lambda id: self.pull_request(self.pull_with(id)),
            "__type": self.type_named,
            "createPullRequest": self.create_pull,
            "markPullRequestReadyForReview": self.mark_ready,
            "mergePullRequest": self.merge_now,
            "enablePullRequestAutoMerge": self.enqueue,
        }

    def type_named(self, name):
        """gh asks this to learn what the server can do."""
        fields = {"PullRequest": ["isInMergeQueue"], "WorkflowRun": ["event"]}.get(name, [])
        return {"fields": [{"name": field} for field in fields]}

    def pull_with(self, id):
        return self.pulls[int(id.removeprefix("PR_")) - 1]

    def repository(self, repo):
        if repo not in self.parents:
            raise Refusal(f"Could not resolve to a Repository with the name '{repo}'.")
        owner, name = repo.split("/")
        pulls = [pull for pull in self.pulls if pull.repo == repo]

        def listed(headRefName=None, baseRefName=None, states=None, **_):
            found = [
                self.pull_request(pull)
                for pull in reversed(pulls)
                if headRefName in (None, pull.head)
                and baseRefName in (None, pull.base)
                and (not states or pull.state in states)
            ]
            return {"nodes": found, "totalCount": len(found), "pageInfo": LAST_PAGE}

        def numbered(number):
            for pull in pulls:
                if pull.number == number:
                    return self.pull_request(pull)
            raise Refusal(f"Could not resolve to a PullRequest with the number of {number}.")

        return {
            "id": repo,
            "databaseId": list(self.parents).index(repo) + 1,
            "name": name,
            "nameWithOwner": repo,
            "owner": {"id": owner, "login": owner, "name": owner},
            "url": f"http://{HOST}/{repo}",
            "sshUrl": f"git@{HOST}:{repo}.git",
            "description": "",
            "isPrivate": False,
            "hasIssuesEnabled": True,
            "hasWikiEnabled": False,
            "viewerPermission": "WRITE",
            "defaultBranchRef": {"name": "main"},
            "parent": lambda: self.parents[repo] and self.repository(self.parents[repo]),
            "mergeCommitAllowed": "MERGE" in self.methods,
            "squashMergeAllowed": "SQUASH" in self.methods,
            "rebaseMergeAllowed": "REBASE" in self.methods,
            "pullRequests": listed,
            "pullRequest": numbered,
        }

    def pull_request(self, pull):
        head = self.head_of(pull)
        checks = [self.check_run(pull, job) for job in self.jobs if job.commit == head]
        rollup = {"contexts": {"nodes": checks, "pageInfo": LAST_PAGE}} if checks else None
        return {
            "__typename": "PullRequest",
            "id": f"PR_{pull.number}",
            "number": pull.number,
            "url": pull.url,
            "title": pull.title,
            "state": pull.state,
            "isDraft": pull.draft,
            "baseRefName": pull.base,
            "headRefName": pull.head,
            "headRefOid": head,
            "headRepository": self.repository(pull.head_repo),
            "headRepositoryOwner": self.repository(pull.head_repo)["owner"],
            "isCrossRepository": pull.head_repo != pull.repo,
            "mergeStateStatus": lambda: self.merge_state(pull),
            "mergeCommit": pull.merge_commit and {"oid": pull.merge_commit},
            "reviewDecision": pull.review if self.requires_review else None,
            "isInMergeQueue": pull.queued,
            "isMergeQueueEnabled": self.has_merge_queue,
            "commits": {"nodes": [{"commit": {"oid": head, "statusCheckRollup": rollup}}]},
        }

    def check_run(self, pull, job):
        return {
            "__typename": "CheckRun",
            "name": job.name,
            "status": job.status.upper(),
            "conclusion": job.conclusion and job.conclusion.upper(),
            "startedAt": TIME,
            "completedAt": job.conclusion and TIME,
            "detailsUrl": f"http://{HOST}/{pull.repo}/actions/runs/{job.run}/job/{job.id}",
            "isRequired": job.name in self.required_checks,
            "checkSuite": {"workflowRun": {"event": "pull_request", "workflow": {"name": "CI"}}},
        }

    def create_pull(self, input):
        repo = input["repositoryId"]
        base = input["baseRefName"]
        owner, _, head = input["headRefName"].rpartition(":")
        head_repo = f"{owner}/{repo.partition('/')[2]}" if owner else repo
        if not (self.tip(head_repo, head) and self.tip(repo, base)):
            which = "Head" if self.tip(repo, base) else "Base"
            raise Refusal(
                f"Head sha can't be blank, Base sha can't be blank, No commits between {base} and {head}, "
                f"{which} ref must be a branch"
            )
        if self.is_ancestor(repo, self.tip(head_repo, head), base):
            raise Refusal(f"No commits between {base} and {head}")
        for other in self.pulls:
            if (other.state, other.repo, other.base, other.head_repo, other.head) == (
                "OPEN",
                repo,
                base,
                head_repo,
                head,
            ):
                raise Refusal(f"A pull request already exists for {head_repo.partition('/')[0]}:{head}.")
        number = len(self.pulls) + 1
        pull = Pull(number, repo, base, head_repo, head, input["title"], input["body"], input["draft"])
        self.head_of(pull)
        self.pulls.append(pull)
        return {"pullRequest": self.pull_request(pull)}

    def mark_ready(self, input):
        pull = self.pull_with(input["pullRequestId"])
        pull.draft = False
        return {"pullRequest": self.pull_request(pull)}

    def pull_to_merge(self, input):
        pull = self.pull_with(input["pullRequestId"])
        if pull.draft:
            raise Refusal("Pull Request is still a draft")
        if input.get("expectedHeadOid") not in (None, self.head_of(pull)):
            raise Refusal("Head branch was modified. Review and try the merge again.")
        return pull

    def merge_now(self, input):
        pull = self.pull_to_merge(input)
        method = input["mergeMethod"]
        if method not in self.methods:
            raise Refusal(f"{REFUSED_METHODS[method]} are not allowed on this repository.")
        if self.has_merge_queue or self.merge_state(pull) not in ("CLEAN", "UNSTABLE"):
            raise Refusal("Pull Request is not mergeable")
        self.merge(pull, method)
        return {"clientMutationId": None}

    def enqueue(self, input):
        pull = self.pull_to_merge(input)
        if not self.has_merge_queue:
            raise Refusal("Auto merge is not allowed for this repository")
        pull.queued = True
        return {"clientMutationId": None}

    def graphql(self, query, variables=None):
        try:
            return {"data": Query(query, variables or {}).answer(self.root())}
        except Refusal as refusal:
            self.refused.append(str(refusal))
            return {"data": None, "errors": [{"message": str(refusal)}]}

    # The REST API of Actions

    def rest(self, path):
        """Return JSON's value, a file's bytes, or None for what is not there."""
        match = re.fullmatch(r"/repos/[^/]+/[^/]+/actions/(jobs|runs|workflows)/(\d+)(/logs)?", path)
        if not match:
            return None
        kind, number, wants_log = match.groups()
        if kind == "workflows":
            return {"id": 1, "name": "CI"}
        jobs = [job for job in self.jobs if int(number) == (job.id if kind == "jobs" else job.run)]
        if not jobs:
            return None
        is_over = all(job.conclusion for job in jobs)
        if wants_log:
            if not is_over:
                return None
            return stamped(jobs[0].log).encode() if kind == "jobs" else zipped_logs(jobs)
        result = {"status": "completed" if is_over else "in_progress", "conclusion": None}
        if is_over:
            result["conclusion"] = next((job.conclusion for job in jobs if job.conclusion not in PASSING), "success")
        if kind == "runs":
            return result | {"id": int(number), "workflow_id": 1, "run_attempt": 1, "run_started_at": TIME}
        steps = [result | {"name": STEP, "number": 1}]
        return result | {"id": int(number), "run_id": jobs[0].run, "name": jobs[0].name, "steps": steps}


def stamped(log):
    return "".join(f"{TIME[:-1]}.0000000Z {line}\n" for line in log.splitlines())


def zipped_logs(jobs):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for index, job in enumerate(jobs):
            files.writestr(f"{index}_{job.name}.txt", stamped(job.log))
            files.writestr(f"{job.name}/1_{STEP}.txt", stamped(job.log))
    return archive.getvalue()


class Query:
    """As much of GraphQL as gh writes: aliases, arguments, variables and fragments."""

    def __init__(self, text, variables):
        self.words = re.findall(r'"[^"]*"|\.\.\.|\$?\w+|[{}():\[\]]', text)
        self.variables = variables
        self.fragments = {}

    def answer(self, root):
        while self.words:
            kind, name = self.words[:2]
            del self.words[: self.words.index("{")]
            if kind == "fragment":
                self.fragments[name] = self.selection()
            else:
                operation = self.selection()
        return self.select(root, operation)

    def takes(self, word):
        return self.words[0] == word and self.words.pop(0)

    def selection(self):
        """Return (alias, name, arguments, selection) for each field. A fragment has the alias `...`."""
        fields = []
        if self.takes("{"):
            while not self.takes("}"):
                alias = name = self.words.pop(0)
                if alias == "..." or self.takes(":"):
                    self.takes("on")
                    name = self.words.pop(0)
                fields.append((alias, name, self.pairs(")") if self.takes("(") else {}, self.selection()))
        return fields

    def pairs(self, end):
        pairs = {}
        while not self.takes(end):
            name = self.words.pop(0)
            self.takes(":")
            pairs[name] = self.value()
        return pairs

    def value(self):
        word = self.words.pop(0)
        if word == "{":
            return self.pairs("}")
        return self.variables.get(word[1:]) if word.startswith("$") else word.strip('"')

    def select(self, value, fields):
        if value is None or not fields:
            return value
        if isinstance(value, list):
            return [self.select(each, fields) for each in value]
        answer = {}
        for alias, name, arguments, inner in fields:
            if alias == "...":
                if name in self.fragments or value.get("__typename", name) == name:
                    answer |= self.select(value, inner or self.fragments[name])
            elif name in value:
                answer[alias] = self.select(value[name](**arguments) if callable(value[name]) else value[name], inner)
            else:
                raise Refusal(f"The mock has no field '{name}'")
        return answer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(lambda github: github.rest(urlsplit(self.path).path))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(lambda github: github.graphql(request["query"], request.get("variables")))

    def reply(self, ask):
        if self.headers["Authorization"] == f"token {TOKEN}":
            with self.server.github.lock:
                answer = ask(self.server.github)
            status, answer = (404, {"message": "Not Found"}) if answer is None else (200, answer)
        else:
            status, answer = 401, {"message": "Bad credentials"}
        is_file = isinstance(answer, bytes)
        body = answer if is_file else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream" if is_file else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
