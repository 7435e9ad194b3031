"""What examples are: images, texts or rows. Nothing here knows of runs, jobs or pages, so a bundle can carry it."""
