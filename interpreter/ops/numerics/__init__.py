"""The reference's arithmetic, which families and backends share."""
