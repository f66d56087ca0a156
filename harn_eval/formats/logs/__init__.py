"""The logs of evaluation tools and model APIs, as rows."""
