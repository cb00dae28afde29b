"""Views of results. None decides anything."""
