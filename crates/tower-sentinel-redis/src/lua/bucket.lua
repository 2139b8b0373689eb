-- The tokens that are missing, then pairs of (when a lease lapses, its size), oldest first. Leased
-- tokens are not replaced before they lapse, or they could be spent on top of a full bucket.
local rate, burst = tonumber(ARGV[5]), tonumber(ARGV[6])
-- Forgives rounding, as a local bucket does, so that a token is there exactly when it is due.
local tolerance = burst * 1e-13
local missing, leased, refilled_to = state[2] or 0, 0, 0
for at = 3, #state, 2 do leased = leased + state[at + 1] end

local function refill(to)
  missing, refilled_to = math.max(missing - (to - refilled_to) * rate, leased), to
end

local new_state = { now, 0 }
for at = 3, #state, 2 do
  if state[at] <= elapsed then
    refill(state[at])
    leased = leased - state[at + 1]
  else
    new_state[#new_state + 1] = state[at] - elapsed
    new_state[#new_state + 1] = state[at + 1]
  end
end
refill(elapsed)

local granted = grant(math.floor(burst - missing + tolerance))
missing = missing + granted
if granted > needed then
  local lapses = #new_state > 2 and math.max(new_state[#new_state - 1], life) or life
  new_state[#new_state + 1] = lapses
  new_state[#new_state + 1] = granted - needed
  leased = leased + granted - needed
end
new_state[2] = missing

local wait = math.max(missing + least - burst - tolerance / 2, 0) / rate
if leased > 0 and leased + least > burst then wait = math.max(wait, new_state[3]) end
-- Under a flood, let a few tokens gather, so that each is not fetched alone.
if extra > 0 and wait > 0 then wait = math.max(wait, life / 10) end
return finish(granted, wait, new_state, missing / rate + life)
