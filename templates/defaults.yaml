# What every bot gets, besides its own lists.

# Rule units: kit:NAME for one of the kit's, NAME for rules/NAME.md in this folder.
rules: []

# Skills: kit:NAME, SOURCE:NAME, NAME for skills/NAME in this folder, or a folder's path.
skills: []

# obk keeps each session's current record in .obk, because Claude Code deletes records left quiet for 30 days.
# keep_conversations: false
