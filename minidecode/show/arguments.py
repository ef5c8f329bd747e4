"""A model, its step, a toy table and a run are easily mixed up, so say which one is needed."""


def require(value: object, kind: type, needed: str, advice: str = "") -> None:
    """Raise a ValueError unless the value is of this kind. `needed` describes the kind."""
    if not isinstance(value, kind):
        message = f"expected {needed}, not {type(value).__name__}"
        raise ValueError(f"{message}. {advice}" if advice else message)
