-- Pairs of (last moment at which a grant may be spent, its size), oldest first. Each counts until
-- that moment is a period old.
local limit, period = tonumber(ARGV[5]), tonumber(ARGV[6])
local marks, used = { now }, 0
for at = 2, #state, 2 do
  local spent_by = state[at] - elapsed
  if spent_by + period > 0 then
    marks[#marks + 1] = spent_by
    marks[#marks + 1] = state[at + 1]
    used = used + state[at + 1]
  end
end

local granted = grant(limit - used)
if granted > 0 then
  used = used + granted
  local newest, slice = #marks - 1, period / 100
  local spent_by = newest > 1 and math.max(marks[newest], life) or life
  -- A small limit is kept call by call; a large one in a hundred slices.
  if newest > 1 and limit > 100 and math.floor((now + marks[newest]) / slice) == math.floor((now + spent_by) / slice) then
    marks[newest], marks[newest + 1] = spent_by, marks[newest + 1] + granted
  else
    marks[#marks + 1] = spent_by
    marks[#marks + 1] = granted
  end
end

local wait = 0
for at = 2, #marks, 2 do
  if used + least <= limit then break end
  used, wait = used - marks[at + 1], marks[at] + period
end
return finish(granted, wait, marks, #marks > 1 and marks[#marks - 1] + period or 0)
