"""A synthetic suturing operation."""
