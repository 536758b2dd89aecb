"""The scenario: every command with --json, on stand-in harnesses on tmux. Add steps freely; keep the released ones.

A step must answer with the same keys and types on every run, so wait for what it depends on.
"""

from release.scenes import files, jobs, mail, missions, sessions

SCENES = {
    "files": files.play,
    "jobs": jobs.play,
    "mail": mail.play,
    "missions": missions.play,
    "sessions": sessions.play,
}
