# What every bot gets, besides its own lists.

# Rule units: kit:NAME for one of the kit's, NAME for rules/NAME.md in this folder.
rules: []

# Skills: kit:NAME, SOURCE:NAME, NAME for skills/NAME in this folder, or a folder's path.
skills: []

# obk keeps each session's current record in .obk, because Claude Code deletes records left quiet for 30 days.
# With true, it also keeps those of old temporary sessions.
# keep_conversations: false

# obk retries a turn that an API error stopped, and starts a harness that died at work. A bot.yaml can say otherwise.
# recover: false

# The most tokens that all bots together may use in a day. A bot.yaml can have a `budget` of its own.
# fleet_budget: 50M
