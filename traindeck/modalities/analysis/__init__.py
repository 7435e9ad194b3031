"""Each modality's duplicate detection and slice features."""
