# These prompts are model-written. `use` should trigger the skill; `not` are near misses that should not.
obk-handoff:
  use:
    - "I'm going to clear you in a minute. Get down whatever you'll need to carry on."
    - "The review session is taking over this migration. Leave it what it needs."
    - "You're nearly out of context and the fix isn't finished. Save your place."
  not:
    - "Write the release notes for version 2.3."
    - "You were cleared last night. Work out how far the migration got."
obk-recall:
  use:
    - "Where were we with the invoice export?"
    - "Didn't we decide something about the cache last week? What was it, and why?"
    - "You got restarted halfway through. Did the notice to finance ever go out?"
  not:
    - "Remember to use British spelling from now on."
    - "What is the difference between precision and recall?"
obk-teach:
  use:
    - "I've never understood git rebase. Can you take me through it slowly?"
    - "That's the third time async has bitten me. I want to actually learn how it works."
    - "I read your explanation of joins twice and I still don't get it."
  not:
    - "Which flag makes grep ignore case?"
    - "Rebase my branch onto main and sort out the conflicts."
obk-personal-facilitation:
  use:
    - "Brain dump: dentist, tax form by Friday, chase the landlord, maybe repaint the hall."
    - "I have two free hours and far too much to do. Where do I start?"
    - "Let's go over my list. I keep pushing the same things to next week."
  not:
    - "List the TODO comments in this repository."
    - "Split this feature into tasks for the other bots."
obk-researching:
  use:
    - "Find out whether our database host really keeps backups for 30 days, and how sure we can be."
    - "Is it true that standing desks help with back pain? I'd like sources."
    - "These two articles disagree about when the old API shuts down. Which is right?"
  not:
    - "Find where parse_config is defined."
    - "Brainstorm ten names for our research newsletter."
obk-writing:
  use:
    - "Turn these incident notes into something the support team can use."
    - "This announcement sounds like a machine wrote it. Fix it, but keep my voice."
    - "Draft an email to the board about the delay. None of them is technical."
  not:
    - "Write a function that parses these dates."
    - "Convert this Markdown file to HTML without changing the text."
obk-decision-memo:
  use:
    - "Should we enlarge the disk or archive old data? Give me something I can sign off."
    - "Build or buy for billing? Lay out the options and tell me what you'd do."
    - "I want to move us to a monorepo. Make the case, and include what speaks against it."
  not:
    - "We've chosen Postgres. Write a short announcement for the team."
    - "Should this variable be called count or total? Just pick one."
