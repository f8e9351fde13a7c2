"""An operator's work on policy: applying, switching, listing, explaining and diagnosing."""
