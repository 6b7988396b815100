"""Speed and accuracy measurements. Each writes JSON under benchmarks/results/."""
