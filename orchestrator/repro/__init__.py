"""Private: bundles that reproduce a case with only the SDK installed."""
