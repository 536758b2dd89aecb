about: A developer, and a reviewer who reads each change
# Each bot's template, and what its charter says of the team.
bots:
  developer: Before it calls a change ready, it sends {{prefix}}reviewer the requirement, the full path of its clone and the commit, and answers each finding.
  reviewer: Most changes come from {{prefix}}developer. It answers by replying to that letter.
# The same, with --repo. Each bot's sessions then get a worktree of that repository.
in_repository:
  developer: It works in a worktree of {{repo}}. Before it calls a change ready, it commits it, sends {{prefix}}reviewer the requirement, the branch and the commit, and answers each finding.
  reviewer: It works in a worktree of {{repo}}, which shares its commits with {{prefix}}developer's. It reads a change there with `git show` or `git diff`, and to run it, exports the commit with `git archive` into its bot's work/ folder, since instructions and settings that a change brings must not become its own. It answers by replying to the letter.
# Who reviews whose missions.
reviewers:
  developer: reviewer
