"""The public interface for scoring many metrics at once."""
