"""Operations on many files: walking, globbing, copying and removing."""
