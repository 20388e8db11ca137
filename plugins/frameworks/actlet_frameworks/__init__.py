"""actlet inside pydantic-ai, LangChain and hand-written loops."""
