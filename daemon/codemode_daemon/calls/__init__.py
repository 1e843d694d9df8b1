"""The one pipeline that every call passes through."""
