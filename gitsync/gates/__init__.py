"""When a new revision may be applied. No gate stands in the way of a repair or a rollback."""
