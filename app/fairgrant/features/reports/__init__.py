"""Who used what over a period, from the tables and from the sums that pruned jobs leave."""
