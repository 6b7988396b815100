"""Ray: the local runtime and Ray Train. Nothing else imports ray."""
