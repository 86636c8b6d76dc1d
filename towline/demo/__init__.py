"""`towline demo`: a narrated tour of every family, on the lab, that checks its own results."""
