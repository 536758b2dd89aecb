# Model-written prompts that should, and should not, make a bot load each skill.
obk-bot-building:
  use:
    - I want a bot that looks after my support inbox.
    - I want a developer on Codex and a reviewer on Claude.
    - What kind of team could you set up for my side project?
    - obk restart crashed with something odd; can you report that?
  not:
    - Build a Slack bot in this repository.
    - Which sessions are running now?
    - Give the researcher my GitHub MCP server.
obk-delegating:
  use:
    - Get the reviewer to look at this branch, and tell me when it has.
    - Split these three fixes among helpers.
    - The tester says that it is done. Is it?
  not:
    - Tell the writer that the meeting has moved.
    - Write notes before I clear you.
obk-finops:
  use:
    - What did the bots cost this week?
    - Why did I hit my limit on Tuesday?
    - Would a cheaper model do for the helper?
  not:
    - Why is our cloud bill so high?
    - How long is the context window of this model?
obk-fleet-review:
  use:
    - How are my bots doing, honestly?
    - Why does api-bot keep forgetting staging?
    - Do I need all five of these?
  not:
    - Review this pull request.
    - Is anything down?
obk-fleet-running:
  use:
    - What did the bots do yesterday?
    - Does anything need me?
    - The developer has said nothing for an hour.
    - Summarise my notes each weekday and tell me.
    - Give the researcher my GitHub MCP server.
    - Put mission 3 on my branch.
    - Rename the reviewer to critic.
    - Bring back the bot I retired.
    - Update obk.
  not:
    - I want a bot that looks after my support inbox.
    - Why does api-bot keep forgetting staging?
    - Update the project's dependencies.
obk-grooming:
  use:
    - You are one run of the recurring duty "grooming".
    - Letter 12 from bot-father/grooming-20260312-0400, Duty grooming finished.
  not:
    - What did the bots do yesterday?
    - Groom the backlog of this project.
    - Move the grooming to five o'clock.
obk-missions:
  use:
    - Have the bots add credit notes to the shop overnight, tested and reviewed.
    - Letter 31 from mission.4, Mission 4 is held.
    - You are the reviewer of mission 7.
  not:
    - Ask api-bot why the build is slow.
    - Write a mission statement for the shop.
