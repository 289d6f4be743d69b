"""What a campaign has found: its statistics, its report and its exports."""
