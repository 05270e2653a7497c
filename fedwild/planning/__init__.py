"""Makes a run's config from presets and the user's overrides, and refuses an unsound one."""
