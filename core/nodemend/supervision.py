"""What a long-lived process tells whoever runs it."""

PROGRESS_SECONDS = 1.0  # between two looks at whether there is any


class Supervision:
    """This one tells nobody, which suits a program that embeds an agent or an aggregator."""

    def ready(self, status: str) -> None:
        """It has started, or what it does has changed."""

    def progress(self) -> None:
        """It has just shown that it can still do its work."""

    def leads_for(self, seconds: float) -> None:
        """Unless this is called again by then, the process must not go on as it is: another may lead."""
