-- All that matters about the table whose OID is $1, as the JSON of a `Relation`. It takes no lock on the table.
with recursive
  -- The table and its partitions. `attachment` changes if one is detached and attached again.
  tree (oid, attachment) as (
    select $1::oid, 0::int8
    union all
    select inhrelid, attachment + i.xmin::text::int8
    from tree join pg_inherits i on inhparent = tree.oid
    where to_jsonb(i) ->> 'inhdetachpending' is distinct from 'true'
  ),
  ancestors (oid) as (
    select inhparent from pg_inherits join pg_class c on c.oid = inhrelid where inhrelid = $1::oid and relispartition
    union all
    select inhparent from ancestors join pg_inherits on inhrelid = ancestors.oid
  ),
  -- The columns' types, and those that they are made of.
  types (oid, parts) as (
    select 0::oid, array(select atttypid from pg_attribute where attrelid = $1::oid and attnum > 0 and not attisdropped)
    union
    select t.oid, array_remove(array[typbasetype, typelem], 0::oid)
      || array(select atttypid from pg_attribute where attrelid = typrelid and attnum > 0 and not attisdropped order by attnum)
      || array(select rngsubtype from pg_range where rngtypid = t.oid)
    from types join pg_type t on t.oid = any (parts)
  ),
  -- The unique indexes on plain columns that hold for every row.
  indexes as (
    select indexrelid, indrelid, indisprimary, indisreplident, indimmediate, array(
      select attname from unnest(indkey::int2[]) with ordinality as keys (number, place)
      join pg_attribute on attrelid = indrelid and attnum = number where place <= indnkeyatts order by place
    ) as names
    from tree join pg_index on indrelid = tree.oid
    where indisunique and indisvalid and indpred is null and indexprs is null
  )
select json_build_object(
  'oid', c.oid::int8,
  'name', array[nspname, relname],
  'kind', relkind,
  'has_children', exists (select from pg_inherits where inhparent = c.oid),
  'is_owned', pg_has_role(relowner, 'USAGE'),
  'ancestors', array(select oid::int8 from ancestors),
  'partitioned_by', array(
    select distinct attname from tree join pg_partitioned_table on partrelid = tree.oid
    join pg_attribute on attrelid = partrelid and attnum = any (partattrs)
  ),
  'attributes', array(
    select json_build_object(
      'name', attname,
      'number', attnum,
      'type_id', array[atttypid::int8, atttypmod],
      'generation', case attgenerated when 's' then 'stored' when 'v' then 'virtual' end,
      'expression', (select d.oid::int8 from pg_attrdef d where adrelid = attrelid and adnum = attnum and attgenerated <> ''),
      'has_filled_rows', exists (
        select from tree join pg_attribute part on part.attrelid = tree.oid and part.attname = a.attname where part.atthasmissing
      ),
      'version', a.xmin::text::int8
    )
    from pg_attribute a
    where attrelid = c.oid and attnum > 0 and not attisdropped order by attnum
  ),
  'types', (
    select coalesce(json_object_agg(t.oid, json_build_object(
      'domain_of', case when typtype = 'd' then array[typbasetype::int8, typtypmod] end,
      'array_of', case when typtype <> 'd' and typoutput = 'array_out'::regproc then typelem::int8 end,
      'delimiter', typdelim,
      'is_composite', typtype = 'c',
      'parts', parts::int8[],
      'labels', array(
        select json_build_object('oid', e.oid::int8, 'text', enumlabel, 'version', e.xmin::text::int8)
        from pg_enum e where enumtypid = t.oid order by enumsortorder
      )
    )), '{}')
    from types join pg_type t using (oid)
  ),
  'indexes', array(
    select json_build_object(
      'oid', indexrelid::int8, 'columns', names, 'is_primary', indisprimary, 'is_deferrable', not indimmediate
    )
    from indexes where indrelid = c.oid order by indexrelid
  ),
  'leaves', array(
    select json_build_object(
      'oid', leaf.oid::int8,
      'name', leaf.oid::regclass::text,
      'attachment', attachment,
      'file', leaf.relfilenode::int8,
      'is_foreign', leaf.relkind = 'f',
      'is_logged', leaf.relpersistence = 'p',
      'has_full_identity', leaf.relreplident = 'f',
      'identity', names
    )
    from tree join pg_class leaf using (oid)
    left join indexes on indrelid = leaf.oid and indimmediate
      and case leaf.relreplident when 'd' then indisprimary when 'i' then indisreplident else false end
    where leaf.relkind <> 'p' order by leaf.oid
  )
)
from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = $1::oid
