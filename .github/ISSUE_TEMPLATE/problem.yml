name: Problem report
description: An obk command failed in a way that its message does not explain, or did something other than what it says.
body:
  - type: markdown
    attributes:
      value: |
        Bot Father can gather all of this: tell it what went wrong. Or run `obk report --text-file FILE` yourself.
        Others can read what you write here, so take out anything private first.
  - type: textarea
    id: happened
    attributes:
      label: What happened
      description: The command, all of its output, and what you expected.
    validations:
      required: true
  - type: input
    id: versions
    attributes:
      label: Versions
      description: Of obk, Python, Orca or tmux, and the harness. They are under `versions` in `obk health --json`.
    validations:
      required: true
  - type: input
    id: system
    attributes:
      label: System
      placeholder: Linux, macOS or WSL
  - type: textarea
    id: health
    attributes:
      label: Health
      description: The codes of what `obk health` finds.
  - type: checkboxes
    id: private
    attributes:
      label: Private details
      options:
        - label: I have read this report for secrets, names and paths that should not be seen.
          required: true
