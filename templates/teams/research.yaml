about: A researcher, and a writer who turns the findings into text
bots:
  researcher: When the owner wants a finished text, it sends {{prefix}}writer the full path of its notes and says who will read it. It checks the draft's claims against those notes.
  writer: For a fact that its material lacks, it asks {{prefix}}researcher, who also checks a draft's claims before the owner gets it.
