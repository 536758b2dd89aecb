"""Runs a scene's commands, and keeps the exit code and the shape of each answer under its command line."""

import shlex

from release.shapes import shape


class Transcript:
    def __init__(self, world):
        self.world = world
        self.steps = {}

    def __call__(self, line, status=0, by=None, env=None, **values):
        """`values` fill the line's {fields}. A `# remark` tells apart two runs of one line."""
        words = [word.format(**values) for word in shlex.split(line, comments=True)]
        variables = self.world.acting_as(by) if by else {}
        answer = self.world.obk(*words, status=status, env=variables | (env or {}))
        self.keep(line, answer, exit=status)
        return answer

    def keep(self, name, answer, **facts):
        assert name not in self.steps, f"{name} is run twice; add a remark"
        if "error" in answer:
            facts["code"] = answer["error"]["code"]
        self.steps[name] = facts | {"keys": shape(answer)}
