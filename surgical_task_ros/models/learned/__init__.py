"""The default method: small causal networks whose embeddings fill the archives."""
