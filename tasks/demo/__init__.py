"""`python -m tasks.demo`: the shop under traffic, with warmer beside plain cache-aside."""
