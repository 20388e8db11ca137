"""Running a program in a sandbox. Start with `running`."""
