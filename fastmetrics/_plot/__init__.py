"""Drawing with matplotlib, which is imported only from here."""
