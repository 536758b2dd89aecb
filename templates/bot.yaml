# {{title}}: its charter, the rules it carries and its sessions. Ask Bot Father to change it, or edit it and run `obk up`.

