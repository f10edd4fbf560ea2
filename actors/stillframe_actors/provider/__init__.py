"""One actor for each endpoint: connections, admission, retries and dialects."""
