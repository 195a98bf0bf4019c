-- The tables of some names, with all that decides how they are read. It takes no lock on them.
SELECT
    c.oid::int8 AS id,
    n.nspname AS schema,
    c.relname AS name,
    c.relkind = 'p' AS is_partitioned,
    c.relispartition AS is_partition,
    pg_has_role(c.relowner, 'USAGE') AS is_owned,
    has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT') AS is_readable,
    row_security_active(c.oid) AS hides_rows,
    (
        SELECT json_agg(json_build_object(
            'number', a.attnum,
            'name', a.attname,
            'type_id', a.atttypid::int8,
            'type_modifier', a.atttypmod,
            'dimensions', a.attndims,
            'version', a.xmin::text::int8,
            'is_virtual', a.attgenerated = 'v',
            'generation', (
                SELECT md5(d.adbin::text) FROM pg_attrdef d
                WHERE a.attgenerated <> '' AND d.adrelid = c.oid AND d.adnum = a.attnum
            )
        ) ORDER BY a.attnum)
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    ) AS columns,
    (
        SELECT json_build_object(
            'is_primary', i.indisprimary,
            'is_immediate', i.indimmediate,
            'columns', json_agg(a.attname ORDER BY k.place),
            'operator_schemas', json_agg(DISTINCT s.nspname)
        )
        FROM pg_index i
        CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[]) WITH ORDINALITY k(number, class, place)
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.number
        JOIN pg_opclass o ON o.oid = k.class
        JOIN pg_namespace s ON s.oid = o.opcnamespace
        WHERE i.indrelid = c.oid AND (i.indisprimary OR i.indisreplident)
        GROUP BY i.indexrelid, i.indisprimary, i.indimmediate
        ORDER BY i.indisprimary AND i.indimmediate DESC, i.indimmediate DESC
        LIMIT 1
    ) AS key,
    (
        SELECT json_agg(json_build_object(
            'id', coalesce(
                (SELECT min(u.oid) FROM pg_constraint u WHERE u.conrelid = c.oid AND u.conindid = i.indexrelid AND u.contype <> 'f'),
                i.indexrelid
            )::int8,
            'is_immediate', i.indimmediate,
            'columns', ARRAY(
                SELECT a.attname FROM pg_attribute a
                WHERE a.attrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
            )
        ) ORDER BY i.indexrelid)
        FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    ) AS unique_indexes,
    (
        WITH RECURSIVE tree(id, attached, path) AS (
            SELECT c.oid, '', ''
            UNION ALL
            SELECT i.inhrelid, i.xmin::text, t.path || '/' || i.xmin::text
            FROM tree t JOIN pg_inherits i ON i.inhparent = t.id
            WHERE c.relkind = 'p'
        )
        SELECT json_agg(json_build_object(
            'id', l.oid::int8,
            'schema', s.nspname,
            'name', l.relname,
            'file', l.relfilenode::int8,
            'attachment', t.path,
            'made_attached_by', (SELECT t.attached FROM pg_type y WHERE y.oid = l.reltype AND y.xmin::text = t.attached),
            'is_logged', l.relkind = 'r' AND l.relpersistence = 'p',
            'logs_whole_rows', l.relreplident = 'f',
            'identity', ARRAY(
                SELECT a.attname FROM pg_index i
                JOIN pg_attribute a ON a.attrelid = l.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                WHERE i.indrelid = l.oid AND i.indimmediate AND i.indisvalid
                    AND CASE l.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
            ),
            'columns_with_old_default', ARRAY(
                SELECT a.attname FROM pg_attribute a WHERE a.attrelid = l.oid AND a.atthasmissing
            )
        ) ORDER BY l.oid)
        FROM tree t JOIN pg_class l ON l.oid = t.id JOIN pg_namespace s ON s.oid = l.relnamespace
        WHERE l.relkind <> 'p'
    ) AS parts
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname IN ({names})
    AND c.relkind IN ('r', 'p')
    AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
