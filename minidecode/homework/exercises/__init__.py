"""The exercises. A function's docstring is the student's task, and its body is a plain solution.

A stub is the function without its body, and a known mistake is an edit to the body (see
mistakes.toml). Answers are compared with the library's own code, never with these.
"""
