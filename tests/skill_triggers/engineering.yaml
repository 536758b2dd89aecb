# These prompts are model-written. Each `use` should trigger its skill; each `not` is a near miss.
obk-tdd:
  use:
    - "Add a rule that coupons expire at midnight, and start with a failing test."
    - "Billing has full coverage and a bug still got through. Would these tests catch anything?"
    - "Here is the requirement for the rate limiter. Write its tests; someone else will write the code."
  not:
    - "Run the test suite and tell me how long it takes."
    - "This test fails about one run in ten on CI. Find out why."
obk-reviewing:
  use:
    - "Look over the export branch and tell me whether it is safe to merge."
    - "The reviewer left six comments on your change. Deal with them."
    - "You two have been arguing over this pull request for four rounds. Which findings still stand?"
  not:
    - "Write a pull request description for the export branch."
    - "Summarise this month's customer reviews of our app."
obk-debugging:
  use:
    - "The nightly export worked yesterday and now it writes an empty file."
    - "This test passes on my laptop and fails about one run in ten on CI."
    - "That's the second fix that didn't help. The worker still hangs."
  not:
    - "Add a --debug flag that turns on verbose logging."
    - "The retry works fine, but why did we pick seven seconds for it?"
obk-arch:
  use:
    - "We need offline sync in the app. How should we structure it?"
    - "Break the move to per-team billing into tasks that three sessions can take."
    - "Adding one field means touching ten files. Where should this logic live?"
  not:
    - "Which packages on this Arch Linux machine are out of date?"
    - "Split this 40-line function into two."
obk-grilling:
  use:
    - "Grill me on my plan to drop the free tier."
    - "We move the database on Saturday, and here is the plan. What am I missing?"
    - "Poke holes in this proposal before I send it to the team."
  not:
    - "Quiz me on Spanish irregular verbs."
    - "The plan is agreed. Turn it into a checklist."
obk-why:
  use:
    - "Why is the batch size 199? Where did that number come from?"
    - "There's a sleep before we close the socket that looks pointless. Can we remove it?"
    - "Was it deliberate that we wrote our own CSV parser instead of using the library?"
  not:
    - "Why does the server crash when I upload an empty file?"
    - "Explain what this function does, line by line."
