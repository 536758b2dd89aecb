# {{title}}: its charter, the rules it carries and its sessions. Ask Bot Father to change it.
# After an edit by hand, `obk permission list` shows what needs the owner's yes, and `obk up` builds the rest.

