"""Task schemas and the advice language: parsing, grounding, evaluation and static checks."""
