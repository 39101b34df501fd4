"""The one boundary to Gymnasium: every environment is reset, stepped and masked here."""
