"""What a model that follows obk's words would do. Give one to `ScriptedModel.script`."""

import json
import re

NOTICE = "Fleet mail:"


def reads_mail(request):
    """It checks its mail when told to, and answers a letter that says ping."""
    asked = re.findall(r"Letter (\d+) from .*\n> ping (\S+)", request.news)
    commands = [f"obk message reply {number} --text 'pong {word}'" for number, word in asked]
    return " && ".join(commands + ["obk message check"] * (NOTICE in request.news)) or None


def passes_link_check(request):
    if word := re.search(r"working directory in full, and the word (\S+)\.", request.news):
        folder = re.findall(r"(?i)(?:working directory: |<cwd>\s*)([^<\n]+)", request.text)[-1]
        request.words = f"{folder} {word[1]} "
    _, asked, since = json.dumps(request.messages).rpartition("Link check, last part")
    commands = re.findall(r"`(echo \w+)`", since) if asked and "scripted reply" not in since else []
    return next((command for command in commands if since.count(command) == 1), None)
