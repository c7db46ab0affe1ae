"""The interface through which long tasks report their progress, independently of any terminal."""


class Progress:
    """A progress reporter that discards everything. The CLI's subclass draws bars."""

    def start_task(self, description: str, total: float | None, completed: float = 0) -> None:
        """Begin a task, which ends the previous one.

        Args:
            description: The label to display.
            total: The amount of work, in any unit, or None if it is unknown.
            completed: The amount that an earlier run has already done.
        """

    def advance(self, amount: float = 1, status: str = "") -> None:
        """Record `amount` more of the current task as done, and display `status` beside it."""

    def show_message(self, message: str) -> None:
        """Show `message` to the user."""


NO_PROGRESS = Progress()
