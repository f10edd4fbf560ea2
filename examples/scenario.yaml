# A working day at a support desk: stillframe loadtest --scenario examples/scenario.yaml --compare
# Every key is optional, and the flag of the same name overrides it. See docs/loadtest.md.

sessions: 24
profiles: 8             # people, each with their own memory
turns: 40               # in each session
arrival_rate: 0.001     # new sessions a second
think_seconds: 180      # mean time between a session's messages

prompt_tokens: 3000
user_tokens: 80
reply_tokens: 200
tool_calls: 0.5         # mean in a turn
tool_result_tokens: 800

memory_writes: 0.1      # share of turns in which the agent writes MEMORY.md
hand_edits: 0.02        # share of turns before which USER.md is edited on disk
restarts: 1

model: claude-sonnet-5-5
context_length: 40000   # summaries start at half of this
seed: 1

config:                 # sections of config.yaml
  memory:
    nudge_interval: 10

simulator:
  first_token_seconds: 0.4
  seconds_per_input_token: 0.0001
  seconds_per_output_token: 0.015
