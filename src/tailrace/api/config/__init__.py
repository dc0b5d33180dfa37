"""The parts of `tr.config` that concern this process: see `public.config`."""
