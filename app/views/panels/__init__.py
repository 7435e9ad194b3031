"""The panels of the Mistakes page. Each shows one evaluated split."""
