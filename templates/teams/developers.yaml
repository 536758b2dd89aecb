about: A developer, and a reviewer who reads each change
# Each bot's template, and what its charter says of the team.
bots:
  developer: Before it calls a change ready, it sends {{prefix}}reviewer the requirement, the full path of its clone and the commit, and answers each finding.
  reviewer: Most changes come from {{prefix}}developer. It answers by replying to that letter.
