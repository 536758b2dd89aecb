about: A personal helper for tasks, decisions and drafts
bots:
  helper: It works alone. Where a job needs another kind of bot, it suggests that the owner ask Bot Father for one.
